import zipfile
from datetime import date, datetime

import openpyxl

from trialkit.datasets.workbooks import list_filled_cells


def save(data, *rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(data.folder / "c.xlsx")
    return "c.xlsx"


def test_cells_read_as_they_are_shown(data):
    def edit(sheet):
        sheet["B2"].number_format = "000"
        sheet["XFD1048576"].number_format = "0.0"

    row = ["007", 7, 0.1 + 0.2, False, None, date(2024, 1, 31), datetime(2024, 1, 31, 9), "a_x000D_", 4]
    [record] = data.fields(save(data, list("abcdefghi"), row, edit=edit))
    assert list(record.values()) == ["007", "007", 0.3, False, "", "2024-01-31", "2024-01-31T09:00:00", "a\r", 4]


def test_titles_margins_and_merged_cells(data):
    rows = [None, "Cases"], [], [None, "topic", "q"], [None, "maths", "a"], [None, None, "b"]
    name = save(data, *rows, edit=lambda sheet: sheet.merge_cells("B4:B5"))
    assert data.fields(name) == [{"topic": "maths", "q": "a"}, {"topic": "maths", "q": "b"}]


def test_sheets(data):
    def edit(sheet):
        other = sheet.parent.create_sheet("Hard")
        other.append(["q"])
        other.append(["b"])

    assert data.fields(save(data, ["q"], ["a"], edit=edit)) == [{"q": "a"}]
    assert '"Hard"' in data.warnings[0]
    assert data.fields("c.xlsx", sheet="Hard") == data.fields("c.xlsx", sheet=1) == [{"q": "b"}]
    assert 'Did you mean "Hard"' in data.error("c.xlsx", sheet="hard")


def test_a_formula_gives_its_stored_result(data):
    assert "c.xlsx[Sheet]:2: the formula in A2" in data.error(save(data, ["q"], ["=1+1"]))
    with zipfile.ZipFile(data.folder / "c.xlsx") as old, zipfile.ZipFile(data.folder / "d.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>"))
    assert data.fields("d.xlsx") == [{"q": 2}]


def test_faults(data):
    assert "A2 holds the error #DIV/0!" in data.error(save(data, ["q"], ["#DIV/0!"]))
    assert "no rows" in data.error(save(data))
    assert "cannot be read as a workbook" in data.error("c.xlsx", "q,a\n")


def test_openpyxl_still_keeps_only_the_used_cells_in_its_private_dict():
    """This guards the use of `Worksheet._cells`, which avoids visiting every position above a styled cell."""
    sheet = openpyxl.Workbook().active
    sheet["B2"] = "filled"
    sheet["C1000000"].number_format = "0.00"
    assert [(cell.row, cell.column, cell.value) for cell in list_filled_cells(sheet)] == [(2, 2, "filled")]
    assert len(sheet._cells) == 2
