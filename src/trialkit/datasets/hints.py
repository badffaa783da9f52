"""The advice in the readers' messages that assumes an eval and `tk.cases`.

It has names so that a command which reads other files with these readers, such as `trialkit grade`, can replace it.
"""

from pathlib import Path

ENCODING_EXAMPLES = (
    'tk.cases(..., encoding="cp1252") for CSV from Excel, encoding="utf-16" for "Unicode text" or PowerShell'
)
UTF16_OPTION = 'encoding="utf-16-le"'
UTF16_CALL = f"tk.cases(..., {UTF16_OPTION})"
NO_HEADER_HINT = "If the file has no header, name its columns with tk.cases(..., columns=[...])."
OR_GIVE_A_FUNCTION = ", or give a function that yields the records"
CHOOSE_SHEET_HINT = "Choose with sheet=."


def describe_missing_path(path: Path) -> str:
    return f"no such file or folder. A path is relative to the eval's file, so this one is {path}."
