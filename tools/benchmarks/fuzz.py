"""Fuzzes the NVMe page decoders with atheris, which you must install first.

An input that breaks one is written to the working directory as crash-NAME-HASH.
"""

import argparse
import re
import subprocess
import sys


def fuzz(name: str, seconds: int) -> None:
    import atheris

    with atheris.instrument_imports(include=["nova_pcicare"]):
        from testbed.simulator import decoders

    size = decoders.size(name)

    def one_input(data: bytes) -> None:
        decoders.check(name, data.ljust(size, b"\0"))
        if len(data) != size:
            decoders.check(name, data)

    limits = [f"-max_total_time={seconds}", f"-max_len={size}", "-len_control=0"]
    others = ["-seed=1", "-timeout=10", f"-artifact_prefix=crash-{name}-"]
    atheris.Setup([sys.argv[0], *limits, *others], one_input)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="decoders; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each decoder")
    parser.add_argument("--in-this-process", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_this_process:
        fuzz(options.in_this_process, options.seconds)
    # Only now, since atheris must be the first to import the decoders.
    from testbed.simulator import decoders

    if unknown := set(options.names) - set(decoders.NAMES):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(decoders.NAMES)}")
    failures = 0
    for name in options.names or decoders.NAMES:
        # Atheris ends the process that it runs in.
        arguments = ["--in-this-process", name, "--seconds", str(options.seconds)]
        command = [sys.executable, "-m", __spec__.name, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        runs = re.search(r"Done (\d+ runs in \d+) second", done.stderr)
        if done.returncode or not runs:
            failures += 1
            print(f"{name:18}FAILED\n{(done.stdout + done.stderr)[-3000:]}")
        else:
            print(f"{name:18}{runs[1]} s, nothing found", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
