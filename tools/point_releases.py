"""Checks our declarations against each point release of nova, without installing it.

python -m tools.point_releases [VERSION...]
"""

import argparse
import pathlib
import re
import subprocess
import sys
import warnings
import zipfile

from nova_pcicare.boundary import contract, releases
from testbed import declarations, nova_source

CACHE = pathlib.Path(__file__).parents[1] / ".wheel_cache"
#: Where nova has this, our Ironic driver adds nothing to nova's.
OLD_IRONIC = contract.Name.parse("nova.virt.ironic.driver:client_wrapper")


def pip(*arguments):
    # Nothing is installed, so this Python need not suit that release.
    command = [sys.executable, "-m", "pip", *arguments, "--ignore-requires-python"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip {' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def published():
    versions = set(re.findall(r"\b\d+\.\d+\.\d+\b", pip("index", "versions", "nova")))
    numbered = sorted(tuple(map(int, each.split("."))) for each in versions)
    oldest = releases.SUPPORTED_RELEASES[0]
    return [".".join(map(str, each)) for each in numbered if each[0] >= oldest]


def wheel_of(version):
    pattern = f"nova-{version}-*.whl"
    if not any(CACHE.glob(pattern)):
        only_the_wheel = ["--no-deps", "--only-binary=:all:", f"--dest={CACHE}"]
        pip("download", *only_the_wheel, f"nova=={version}")
    return next(CACHE.glob(pattern))


def mismatches(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
        source = nova_source.NovaSource(
            lambda path: archive.read(path) if path in files else None
        )
        names = {
            name
            for module in declarations.in_use(not source.has(OLD_IRONIC))
            for name in contract.declared_through(module)
        }
        return sorted({str(name) for name in names if not source.has(name)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("versions", nargs="*", help="Default: all from nova 27 on.")
    versions = parser.parse_args().versions or published()
    warnings.simplefilter("ignore")
    failed = 0
    for version in versions:
        missing = mismatches(wheel_of(version))
        print(f"nova {version}:", f"lacks {'; '.join(missing)}" if missing else "fits")
        failed += bool(missing)
    print(f"{len(versions) - failed} passed, {failed} failed")
    return bool(failed or not versions)


if __name__ == "__main__":
    sys.exit(main())
