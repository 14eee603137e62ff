*** Settings ***
Documentation       Identify, features and logs.
Library             nvmelab.robot.NVMe
Test Tags           needs:passthrough


*** Test Cases ***
Controller Names Itself In ASCII
    [Documentation]    The serial, model and firmware strings are printable, and left justified.
    [Tags]    spec:Base 2.2, 1.4.2, 5.1.13.2.1
    ${id} =    Identify Controller
    FOR    ${text}    IN    ${id.sn}    ${id.mn}    ${id.fr}
        Should Match Regexp    ${text.decode('latin-1')}    \\A([!-~][ -~]*| +)\\Z
        ...    SN, MN or FR is "${text}", and should be left-justified ASCII    values=False
    END

Queue Entries Have The Standard Sizes
    [Documentation]    The required entry sizes are 64 and 16 bytes, and the maximums no smaller.
    [Tags]    spec:Base 2.2, 5.1.13.2.1
    ${id} =    Identify Controller
    Should Be True    6 == ${id.min_sqes} <= ${id.max_sqes}
    ...    SQES gives ${id.min_sqes} to ${id.max_sqes}, and should give 6 to at least 6
    Should Be True    4 == ${id.min_cqes} <= ${id.max_cqes}
    ...    CQES gives ${id.min_cqes} to ${id.max_cqes}, and should give 4 to at least 4

Active Namespaces Are Listed In Order
    [Documentation]    The active list holds NSIDs in increasing order.
    [Tags]    spec:Base 2.2, 5.1.13.2.2
    ${nsids} =    Get Active Namespaces
    Should Be True    ${nsids} == sorted(set(${nsids}))
    ...    The Active Namespace ID list is ${nsids}, and should be in increasing order

Invalid Namespace Cannot Be Identified
    [Documentation]    Identify Namespace for an invalid NSID fails with Invalid Namespace or Format.
    [Tags]    spec:Base 2.2, 3.2.1.2, 3.2.1.5
    ${nsid} =    Get Invalid NSID
    Identify Namespace    ${nsid}    expect=invalid namespace or format
    Identify Namespace    0    expect=invalid namespace or format

Reserved Identify Structure Is Refused
    [Documentation]    A CNS value that is not supported fails with Invalid Field in Command.
    [Tags]    spec:Base 2.2, 5.1.13
    Skip Before Version    1    2
    Identify    cns=0xFF    expect=invalid field

Mandatory Features Can Be Read
    [Documentation]    Arbitration, power management and the number of queues can be read.
    [Tags]    spec:Base 2.2, 3.1.3.6
    Get Feature    arbitration
    Get Feature    power management
    Get Feature    number of queues

Unsupported Feature Is Refused
    [Documentation]    Reading a feature that is not supported fails with Invalid Field in Command.
    [Tags]    spec:Base 2.2, 4.4
    Get Feature    0    expect=invalid field

Write Cache Can Be Switched
    [Documentation]    The volatile write cache can be turned off and on.
    [Tags]    spec:Base 2.2, 5.1.25.1.4    needs:write-cache
    FOR    ${enabled}    IN    0    1
        Set Feature    volatile write cache    ${enabled}
        Feature Should Be    volatile write cache    ${enabled}
    END

Mandatory Logs Can Be Read
    [Documentation]    The error, SMART and firmware logs can be read.
    [Tags]    spec:Base 2.2, 3.1.3.5
    Get Log Page    error    size=64
    Get Log Page    SMART
    Get Log Page    firmware slot

Health Log Counts Writes
    [Documentation]    Host Write Commands counts each Write, and no Read or Flush.
    [Tags]    spec:Base 2.2, 5.1.12.1.3    spec:NVM 1.2, 4.1.4.2
    ${lba} =    Pick Address
    ${before} =    Get Health Log
    Repeat Keyword    3 times    Write Blocks    ${lba}
    Read Blocks    ${lba}
    Flush
    ${after} =    Get Health Log
    Should Be Equal    ${after.host_writes}    ${before.host_writes + 3}
    ...    Host Write Commands went from ${before.host_writes} to ${after.host_writes}, and should rise by 3    values=False
