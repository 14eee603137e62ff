"""`nvmelab completion`: the script that makes a shell complete nvmelab's command lines."""

import argparse

import argcomplete


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shell", metavar="SHELL", choices=("bash", "zsh", "fish"), help="bash, zsh or fish"
    )
    parser.epilog = (
        'Put `eval "$(nvmelab completion bash)"` in ~/.bashrc. For zsh, put the like in ~/.zshrc, '
        "after compinit. For fish, put `nvmelab completion fish | source` in config.fish."
    )


def main(options: argparse.Namespace) -> int:
    print(argcomplete.shellcode(["nvmelab"], shell=options.shell))
    return 0
