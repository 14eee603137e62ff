*** Settings ***
Documentation       Computational Programs: the drive runs a program on its own memory.
Library             nvmelab.robot.NVMe
Test Tags           profile:all    needs:passthrough
...                 provisional:rests on other implementations and nvmelab's manual, and runs only where its program types are offered


*** Test Cases ***
Downloaded Program Returns Its Result
    [Documentation]    A program's result reaches the host in the completion.
    ${program} =    Load Program That Returns    42
    Activate Program    ${program}
    ${result} =    Execute Program    ${program}
    Should Be Equal As Integers    ${result}    42
    ...    The program's result is ${result}, and should be 42    values=False

Program Has To Be Activated
    [Documentation]    Before activation, a program fails with Program Not Activated.
    ${program} =    Load Program That Returns    1
    Execute Program    ${program}    expect=program not activated

Drive Computes A Checksum
    [Documentation]    CRC-32C of the bytes "123456789" is the published check value.
    Write Memory    0    123456789abc
    ${ranges} =    Create Memory Range Set    0    12
    Activate Program    CRC32C
    ${checksum} =    Execute Program    CRC32C    ${ranges}    cparam1=9
    Should Be Equal As Integers    ${checksum}    0xE3069283
    ...    The CRC-32C is ${{ '%X' % $checksum }}h, and should be E3069283h    values=False

Program Sees Later Writes
    [Documentation]    A program sees what was written to its ranges after the set was created.
    Write Memory    0    old contents
    ${ranges} =    Create Memory Range Set    0    12
    Write Memory    0    123456789abc
    Activate Program    CRC32C
    ${checksum} =    Execute Program    CRC32C    ${ranges}    cparam1=9
    Should Be Equal As Integers    ${checksum}    0xE3069283
    ...    The CRC-32C is ${{ '%X' % $checksum }}h, and should be E3069283h    values=False
