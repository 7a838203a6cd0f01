"""Executes a study's notebooks, and publishes what they made."""

import sys

# nbformat imports jsonschema, which takes this optional package if it is there. It builds a parser for IRIs on import,
# which no notebook needs, and which costs every command and every executed notebook about two seconds.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
