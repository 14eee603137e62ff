*** Settings ***
Documentation       Zoned namespaces: write pointers, Zone Append and the states of a zone.
Library             nvmelab.robot.NVMe
Test Tags           profile:all


*** Test Cases ***
Write Opens A Zone And Moves Its Pointer
    [Documentation]    A write moves the pointer by its length, and opens an empty zone.
    [Tags]    spec:ZNS 1.1, 2.1.1.2.1.1, 2.1.1.3
    ${zone} =    Get Empty Zone
    ${data} =    Write To Zone    ${zone}    offset=0    blocks=3
    Zone Should Be    ${zone}    implicitly opened    written=3
    Zone Should Contain    ${zone}    ${data}

Write Ahead Of The Pointer Is Refused
    [Documentation]    A write past the pointer is a Zone Invalid Write, and leaves the zone empty.
    [Tags]    spec:ZNS 1.1, 2.1.1.2.1.1    needs:passthrough
    ${zone} =    Get Empty Zone
    Write To Zone    ${zone}    offset=1    expect=zone invalid write
    Zone Should Be    ${zone}    empty

Write Past The Capacity Is Refused
    [Documentation]    A write of more blocks than remain is a Zone Boundary Error.
    [Tags]    spec:ZNS 1.1, 2.1.1.2.1.1    needs:passthrough
    ${zone} =    Get Empty Zone
    ${offset} =    Fill Zone    ${zone}    leave=2
    Write To Zone    ${zone}    ${offset}    blocks=3    expect=zone boundary error

Last Block Fills The Zone
    [Documentation]    The write of the last block within the capacity makes a zone Full.
    [Tags]    spec:ZNS 1.1, 2.1.1.3.2
    ${zone} =    Get Empty Zone
    ${offset} =    Fill Zone    ${zone}    leave=1
    Write To Zone    ${zone}    ${offset}
    Zone Should Be    ${zone}    full

Append Reports Where The Data Landed
    [Documentation]    Zone Append returns the address of the first block that it wrote.
    [Tags]    spec:ZNS 1.1, 3.4.1.2    needs:passthrough    needs:append
    ${zone} =    Get Empty Zone
    ${offset}    ${first} =    Append To Zone    ${zone}    blocks=2
    Should Be Equal As Integers    ${offset}    0
    ...    Zone Append returned block ${offset} of the zone, and should return block 0    values=False
    ${offset}    ${second} =    Append To Zone    ${zone}
    Should Be Equal As Integers    ${offset}    2
    ...    Zone Append returned block ${offset} of the zone, and should return block 2    values=False
    Zone Should Contain    ${zone}    ${first}    ${second}

Zone Goes Through Its States
    [Documentation]    Open, Close, Finish and Reset each leave a zone in their own state.
    [Tags]    spec:ZNS 1.1, 3.4.3.1.1, 3.4.3.1.2, 3.4.3.1.3, 3.4.3.1.4
    ${zone} =    Get Empty Zone
    Manage Zone    ${zone}    open
    ${data} =    Write To Zone    ${zone}    offset=0    blocks=2
    Zone Should Be    ${zone}    explicitly opened    written=2
    Manage Zone    ${zone}    close
    Zone Should Be    ${zone}    closed    written=2
    Manage Zone    ${zone}    finish
    Zone Should Be    ${zone}    full
    Zone Should Contain    ${zone}    ${data}
    Manage Zone    ${zone}    reset
    Zone Should Be    ${zone}    empty    written=0

Full Zone Takes No Write
    [Documentation]    A write to a full zone fails with Zone Is Full.
    [Tags]    spec:ZNS 1.1, 2.1.1.2.1.1    needs:passthrough
    ${zone} =    Get Empty Zone
    Write To Zone    ${zone}    offset=0
    Manage Zone    ${zone}    finish
    Write To Zone    ${zone}    offset=1    expect=zone is full
