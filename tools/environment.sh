# shellcheck shell=bash
# Sourced by the other tools. Needs only Python 3.11, and no root.
# Nova 27 is tested on Python 3.9, which PYTHON39 may name.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Most of what we install is never imported, so only imports compile it.
unset PYTHONDONTWRITEBYTECODE

# use_environment NOVA_RELEASE: build a virtual environment with that nova and
# this checkout in it, unless it is up to date, and put it first on PATH.
function use_environment {
    local release=$1
    local venv=$ROOT/.venv-$release
    local python=${PYTHON:-$(command -v python3.11 || command -v python3)}
    local linters=()
    if [[ $release == 34 ]]; then
        venv=$ROOT/.venv
        linters=(-r "$ROOT/lint-requirements.txt")
    elif [[ $release == 27 ]]; then
        python=${PYTHON39:-python3.9}
    fi
    local pins=$ROOT/constraints/nova-$release.txt
    local wanted
    wanted=$(cat "$pins" "$ROOT"/{{test,lint}-requirements.txt,setup.cfg,setup.py} | cksum)
    # Two runs may arrive here at once.
    mkdir -p "$venv" && exec 9> "$venv/lock" && flock 9 || return
    if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
        echo "Setting up nova $release in $venv" >&2
        if [[ ! -x $venv/bin/pip ]]; then
            "$python" -m venv "$venv" || return
        fi
        "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
            -c "$pins" -r "$ROOT/test-requirements.txt" "${linters[@]}" \
            -e "$ROOT" >&2 || return
        echo "$wanted" > "$venv/installed"
    fi
    exec 9>&-
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
