"""Configuring and running a build of MQSim, and reading its results."""

import subprocess
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from benchmarks import mqsim_workloads as flash
from benchmarks.mqsim_workloads import Request
from nvmelab.errors import LabError

SECTOR = 512
# MQSim collects a plane that has fewer free blocks than this. Below 10 it stops the host's writes.
FREE_BLOCKS = 14
# Collection starts with one free block fewer than that, and with three open blocks in each plane.
HELD_BACK = FREE_BLOCKS - 1 + 3


class Outcome(NamedTuple):
    seconds: float
    completed: int
    moved_pages: float
    logged_microseconds: list[int]
    """The mean latency in each period of the log."""


def _write_xml(path: Path, tree: Mapping[str, object]) -> None:
    def fill(parent: ElementTree.Element, members: Mapping[str, object]) -> None:
        for name, value in members.items():
            child = ElementTree.SubElement(parent, name)
            if isinstance(value, Mapping):
                fill(child, value)
            else:
                child.text = str(value)

    document = ElementTree.Element("document")
    fill(document, tree)
    ElementTree.ElementTree(document[0]).write(path)


def _device(planes: int, log_period: int) -> dict[str, object]:
    """Has no cache, no cached map, no wear levelling, and a link that takes next to no time."""
    data = flash.UNITS // planes
    blocks = data + data * flash.SPARE_PERCENT // 100 + HELD_BACK
    chip = {
        "Flash_Technology": "SLC",
        "CMD_Suspension_Support": "NONE",
        "Page_Read_Latency_LSB": flash.READ * 1000,
        "Page_Program_Latency_LSB": flash.PROGRAM * 1000,
        "Block_Erase_Latency": flash.ERASE * 1000,
        "Die_No_Per_Chip": 1,
        "Plane_No_Per_Die": planes,
        "Block_No_Per_Plane": blocks,
        "Page_No_Per_Block": flash.BLOCK_PAGES,
        "Page_Capacity": flash.PAGE,
    }
    device = {
        "Enabled_Preconditioning": "false",
        "IO_Queue_Depth": 65535,
        "Queue_Fetch_Size": 65535,
        "Ideal_Mapping_Table": "true",
        "Plane_Allocation_Scheme": "PCWD",
        "Transaction_Scheduling_Policy": "OUT_OF_ORDER",
        "Overprovisioning_Ratio": 1 - (data + 1) / blocks,
        "GC_Exec_Threshold": (FREE_BLOCKS + 0.5) / blocks,
        "GC_Block_Selection_Policy": "GREEDY",
        "Preemptible_GC_Enabled": "false",
        "Static_Wearleveling_Enabled": "false",
        "Flash_Channel_Count": flash.CHANNELS,
        "Flash_Channel_Width": 1,
        "Channel_Transfer_Rate": flash.CHANNEL_MEGABYTES,
        "Chip_No_Per_Channel": flash.DIES_PER_CHANNEL,
        "Flash_Parameter_Set": chip,
    }
    host = {
        "PCIe_Lane_Bandwidth": 100,
        "PCIe_Lane_Count": 16,
        "Enable_ResponseTime_Logging": "true",
        "ResponseTime_Logging_Period_Length": log_period * 1000,
    }
    return {"Execution_Parameter_Set": {"Host_Parameter_Set": host, "Device_Parameter_Set": device}}


def _scenario(planes: int) -> dict[str, object]:
    def numbers(count: int) -> str:
        return ",".join(map(str, range(count)))

    flow = {
        "Priority_Class": "HIGH",
        "Device_Level_Data_Caching_Mode": "TURNED_OFF",
        "Channel_IDs": numbers(flash.CHANNELS),
        "Chip_IDs": numbers(flash.DIES_PER_CHANNEL),
        "Die_IDs": 0,
        "Plane_IDs": numbers(planes),
        "Initial_Occupancy_Percentage": 0,
        "File_Path": "mqsim.trace",
        "Percentage_To_Be_Executed": 100,
        "Relay_Count": 1,
        "Time_Unit": "NANOSECOND",
    }
    return {"MQSim_IO_Scenarios": {"IO_Scenario": {"IO_Flow_Parameter_Set_Trace_Based": flow}}}


class MQSim:
    def __init__(self, build: Path) -> None:
        self.program = (build / "MQSim").absolute()
        if not self.program.is_file():
            raise LabError(
                f"{self.program} is missing; give the directory in which MQSim was built"
            )

    def run(
        self, directory: Path, planes: int, requests: Iterable[Request], log_period: int
    ) -> Outcome:
        """The period of the log is in microseconds."""
        _write_xml(directory / "device.xml", _device(planes, log_period))
        _write_xml(directory / "load.xml", _scenario(planes))
        sectors = flash.PAGE // SECTOR
        with (directory / "mqsim.trace").open("w") as trace:
            trace.writelines(
                f"{at * 1000} 0 {page * sectors} {pages * sectors} {0 if writes else 1}\n"
                for at, writes, page, pages in requests
            )
        results = directory / "load_scenario_1.xml"
        results.unlink(missing_ok=True)
        argv = [str(self.program), "-i", "device.xml", "-w", "load.xml"]
        started = time.perf_counter()
        ended = subprocess.run(
            argv, cwd=directory, input="", capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - started
        if ended.returncode or not results.exists():
            logs = {"MQSim": ended.stdout[-1000:] + ended.stderr}
            raise LabError(f"MQSim ended with status {ended.returncode}, without results", logs)
        return Outcome(seconds, _completed(ended.stdout), _moved(results), _logged(directory))


def _completed(output: str) -> int:
    return int(output.partition("total requests serviced:")[2].split()[0])


def _moved(results: Path) -> float:
    counts = next(ElementTree.parse(results).iter("SSDDevice.FTL")).attrib
    collections = int(counts["Total_GC_Executions"])
    return collections * float(counts["Average_Page_Movement_For_GC"]) if collections else 0


def _logged(directory: Path) -> list[int]:
    _heading, *lines = (directory / "load.IO_Flow.No_0.log").read_text().splitlines()
    return [int(line.split()[2]) for line in lines]
