"""Execute one notebook file in place with papermill: `python -m lockin_app.pipeline.kernel FILE`.

This is a process of its own, so that an interrupt can end it at any moment, also while the kernel starts.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbconvert.preprocessors import CoalesceStreamsPreprocessor

# Older releases of IPython import from the working folder whatever PYTHONSAFEPATH says.
KERNEL_FLAGS = ["--InteractiveShellApp.ignore_cwd=True"]


def _kernel_in(sockets: Path) -> type[AsyncKernelManager]:
    class OwnKernel(AsyncKernelManager):
        """This interpreter, whatever kernels the user has installed, on sockets that no other run can take."""

        def __init__(self, **settings: Any) -> None:
            local = {} if sys.platform == "win32" else {"transport": "ipc", "ip": f"{sockets}/kernel"}
            super().__init__(**settings, **local, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    return OwnKernel


class Problem(NamedTuple):
    text: str = ""  # empty if all went well
    exception: str = ""  # the name of its class, if a cell raised one


def execute(path: Path) -> Problem:
    try:
        notebook = papermill.execute_notebook(
            nbformat.read(path, 4),  # papermill would take braces in a path for placeholders
            None,
            kernel_name="python3",
            progress_bar=False,
            shutdown_kernel="immediate",
            extra_arguments=KERNEL_FLAGS,
            kernel_manager_class=_kernel_in(path.parent),
        )
    except papermill.PapermillExecutionError as error:
        return Problem(f"stopped in cell {error.exec_count}: {error.ename}: {error.evalue}", error.ename)
    except DeadKernelError:
        return Problem("lost its kernel, most likely for lack of memory.")
    if any(cell.cell_type == "code" and cell.source and cell.execution_count is None for cell in notebook.cells):
        return Problem("ended before its last cell: a cell exited, or the kernel died.")
    CoalesceStreamsPreprocessor().preprocess(notebook, {})
    nbformat.write(notebook, path)
    return Problem()


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.with_suffix(".problem").write_text(json.dumps(execute(file)))
