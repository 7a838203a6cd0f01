"""A finished study for people who will not open a notebook: one HTML file, LaTeX tables, and a terminal summary."""

from lockin_app.report.findings import summary
from lockin_app.report.latex import write_latex
from lockin_app.report.page import write_report
from lockin_utils.study.comparing import stored_gate

__all__ = ["stored_gate", "summary", "write_latex", "write_report"]
