# From a clone: micromamba create -f environment.yml (or conda env create -f environment.yml)
name: fusion-explorer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - numpy>=2
  - pip
  # onnx, onnxruntime, coremltools, graphviz and the rest come from pyproject.toml.
  - pip:
      - -e .[lab]
