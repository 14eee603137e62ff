*** Settings ***
Documentation       Flexible Data Placement: the host chooses the reclaim unit.
Library             nvmelab.robot.NVMe
Test Tags           profile:fdp    needs:passthrough    needs:fdp


*** Test Cases ***
Write Goes To Its Reclaim Unit
    [Documentation]    A write takes room from the unit that its identifier names, and not another.
    [Tags]    spec:Base 2.2, 8.1.10
    ${other}    ${chosen} =    Get Placement Identifiers    count=2
    Update Reclaim Unit Handles    ${other}    ${chosen}
    ${other_room} =    Get Room In Reclaim Unit    ${other}
    ${chosen_room} =    Get Room In Reclaim Unit    ${chosen}
    Write Placed Blocks    ${chosen}    lba=0    blocks=8
    Room Should Be    ${chosen}    ${chosen_room - 8}
    Room Should Be    ${other}    ${other_room}

Block Holds The Last Write Through Any Handle
    [Documentation]    A block holds what was written last, whichever handles the writes used.
    [Tags]    spec:Base 2.2, 8.1.10
    ${first}    ${second} =    Get Placement Identifiers    count=2
    ${lba} =    Pick Address
    Write Placed Blocks    ${second}    ${lba}
    ${data} =    Write Placed Blocks    ${first}    ${lba}
    Blocks Should Contain    ${lba}    ${data}

Update Gives An Empty Unit And Keeps The Data
    [Documentation]    After an update a handle has more room, and what it wrote can still be read.
    [Tags]    spec:Base 2.2, 7.4
    ${identifiers} =    Get Placement Identifiers    count=1
    Update Reclaim Unit Handles    ${identifiers}[0]
    ${data} =    Write Placed Blocks    ${identifiers}[0]    lba=0    blocks=8
    ${before} =    Get Room In Reclaim Unit    ${identifiers}[0]
    Update Reclaim Unit Handles    ${identifiers}[0]
    ${after} =    Get Room In Reclaim Unit    ${identifiers}[0]
    Should Be True    ${after} > ${before}
    ...    RUAMW went from ${before} to ${after} in the update, and should have risen
    Blocks Should Contain    0    ${data}

Update Of An Invalid Handle Is Refused
    [Documentation]    An update that names a placement handle past the last fails with Invalid Field.
    [Tags]    spec:Base 2.2, 7.4
    ${invalid} =    Get Invalid Placement Identifier
    Update Reclaim Unit Handles    ${invalid}    expect=invalid field

Statistics Count What The Host Writes
    [Documentation]    A write adds exactly its size to the host's bytes, and at least that to the media's.
    [Tags]    spec:Base 2.2, 5.1.12.1.30
    ${before} =    Get Placement Statistics
    ${size} =    Get Block Size    with_metadata=True
    Write Blocks    lba=0    blocks=3
    Flush
    ${after} =    Get Placement Statistics
    Should Be True    ${after.host} - ${before.host} == 3 * ${size}
    ...    HBMW went from ${before.host} to ${after.host}, and should rise by ${size * 3}
    Should Be True    ${after.media} - ${before.media} >= 3 * ${size}
    ...    MBMW went from ${before.media} to ${after.media}, and should rise by at least ${size * 3}


*** Keywords ***
Room Should Be
    [Arguments]    ${identifier}    ${blocks}
    ${room} =    Get Room In Reclaim Unit    ${identifier}
    Should Be Equal    ${room}    ${blocks}
    ...    RUAMW of placement identifier ${identifier} is ${room}, and should be ${blocks}    values=False
