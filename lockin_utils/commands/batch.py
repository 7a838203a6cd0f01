"""Execute notebooks with papermill, and store them so that two runs give the same bytes."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbconvert.preprocessors import CoalesceStreamsPreprocessor

from lockin_utils.errors import LockinError
from lockin_utils.storage.files import write_atomic


def relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _kernel_in(sockets: str) -> type[AsyncKernelManager]:
    class OwnKernel(AsyncKernelManager):
        """This interpreter, whatever kernels the user has installed, on sockets that no other run can take."""

        def __init__(self, **settings: Any) -> None:
            local = {} if sys.platform == "win32" else {"transport": "ipc", "ip": f"{sockets}/kernel"}
            super().__init__(**settings, **local, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    return OwnKernel


def execute(source: Path, folder: Path, parameters: dict[str, Any]) -> None:
    """Run `source` inside `folder`, and store it there once every cell has run."""
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Running {source.name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            notebook = papermill.execute_notebook(
                source.resolve(),
                None,
                parameters,
                kernel_name="python3",
                cwd=folder,
                progress_bar=False,
                shutdown_kernel="immediate",
                kernel_manager_class=_kernel_in(scratch),
            )
        except papermill.PapermillExecutionError as error:
            raise LockinError(
                f"{source.name} stopped in cell {error.exec_count}: {error.ename}: {error.evalue}"
            ) from None
        except DeadKernelError:
            raise LockinError(f"The kernel of {source.name} died, most likely for lack of memory.") from None
    if any(cell.cell_type == "code" and cell.source and cell.execution_count is None for cell in notebook.cells):
        raise LockinError(f"{source.name} ended before its last cell: a cell exited, or the kernel died.")
    CoalesceStreamsPreprocessor().preprocess(notebook, {})
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec}
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
        if "injected-parameters" in (tags or ()):
            cell.id = "injected"
    write_atomic(folder / source.name, nbformat.writes(notebook) + "\n")
