# shellcheck shell=bash
# Sets $python to the checks' one Python environment.
source .ci/tools.sh

# PyTorch is conda-forge's, since its wheel brings 4 GB of CUDA libraries.
python_with() {
  from_conda "$1" python=3.12 pytorch-cpu=2.13 pip
  "$1/bin/python" -m pip install --quiet --no-compile --root-user-action ignore "${@:2}"
}

mapfile -t libraries < <(grep '^[^#]' .ci/requirements.txt)
install_once python python_with "${libraries[@]}"
export python=$BORA_TOOLS/python/bin/python
