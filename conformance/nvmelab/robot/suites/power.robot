*** Settings ***
Documentation       A loss of power takes all that may be lost, and nothing else.
Library             nvmelab.robot.NVMe
Test Tags           profile:all    needs:transport


*** Test Cases ***
Flushed Write Survives
    [Documentation]    A write that completed before a Flush is non-volatile.
    [Tags]    spec:Base 2.2, 7.2
    ${lba} =    Pick Address    blocks=8
    ${data} =    Write Blocks    ${lba}    blocks=8
    Flush
    Cut The Power
    Blocks Should Contain    ${lba}    ${data}

Write With FUA Survives
    [Documentation]    A Write with FUA is non-volatile when it completes.
    [Tags]    spec:NVM 1.2, 3.3.6
    ${lba} =    Pick Address    blocks=8
    ${data} =    Write Blocks    ${lba}    blocks=8    fua=True
    Cut The Power
    Blocks Should Contain    ${lba}    ${data}

Write With The Cache Off Survives
    [Documentation]    With the volatile write cache disabled, a completed write is non-volatile.
    [Tags]    spec:Base 2.2, 5.1.25.1.4    needs:write-cache
    Set Feature    volatile write cache    0
    ${lba} =    Pick Address    blocks=8
    ${data} =    Write Blocks    ${lba}    blocks=8
    Cut The Power
    Blocks Should Contain    ${lba}    ${data}

Shutdown Commits The Cache
    [Documentation]    A write that completed before a normal shutdown is non-volatile.
    [Tags]    spec:NVM 1.2, 2.1.4.3.2
    ${lba} =    Pick Address    blocks=8
    ${data} =    Write Blocks    ${lba}    blocks=8
    Shut Down The Controller
    Cut The Power
    Blocks Should Contain    ${lba}    ${data}

Unexpected Loss Is Counted
    [Documentation]    A loss without a shutdown counts as a power cycle and as an unexpected loss.
    [Tags]    spec:Base 2.2, 5.1.12.1.3
    ${before} =    Get Health Log
    Cut The Power
    ${after} =    Get Health Log
    Should Be Equal    ${after.power_cycles}    ${before.power_cycles + 1}
    ...    Power Cycles went from ${before.power_cycles} to ${after.power_cycles}, and should rise by 1    values=False
    Should Be Equal    ${after.unsafe_shutdowns}    ${before.unsafe_shutdowns + 1}
    ...    Unexpected Power Losses went from ${before.unsafe_shutdowns} to ${after.unsafe_shutdowns}, and should rise by 1    values=False

Flushed Zone Keeps Its Write Pointer
    [Documentation]    An open zone whose writes were flushed comes back Closed, with all of them.
    [Tags]    spec:Base 2.2, 7.2
    ...    provisional:what ZNS 1.1 says of a loss of power was not read; it follows from Flush
    ${zone} =    Get Empty Zone
    ${data} =    Write To Zone    ${zone}    offset=0    blocks=8
    Flush
    Cut The Power
    Zone Should Be    ${zone}    closed    written=8
    Zone Should Contain    ${zone}    ${data}

Flushed Store And Delete Survive
    [Documentation]    A Store and a Delete that completed before a Flush are non-volatile.
    [Tags]    spec:Base 2.2, 7.2
    Store Pair    old    gone
    Flush
    Store Pair    new    kept
    Delete Pair    old
    Flush
    Cut The Power
    Value Should Be    new    kept
    Key Should Not Exist    old
