"""Run the notebooks, and store them with small outputs: python notebooks/regenerate.py [FILES]."""

import os
import sys
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image

WIDGET = "application/vnd.jupyter.widget-view+json"


def quantize_image(png: str) -> str:
    """Return the image in 256 colours, at about a third of the size."""
    image, buffer = Image.open(BytesIO(b64decode(png))).convert("RGB"), BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return b64encode(buffer.getvalue()).decode()


def regenerate_notebook(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    options = {"store_widget_state": False, "record_timing": False, "coalesce_streams": True}
    with TemporaryDirectory() as directory:
        NotebookClient(notebook, **options).execute(cwd=directory)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output for output in cell.outputs if WIDGET not in output.get("data", ())
            ]
            for output in cell.outputs:
                if "image/png" in output.get("data", ()):
                    output.data = {"image/png": quantize_image(output.data["image/png"])}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)  # the kernel must draw into the notebook
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        regenerate_notebook(Path(name))
