"""The same as `cidet explain`."""

from cidet.cli import run_command

if __name__ == "__main__":
    run_command("explain")
