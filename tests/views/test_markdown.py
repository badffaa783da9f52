import html
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.comparing import Lab, scripted

from trialkit.views.markdown import MAX_BYTES, comparison_markdown, escape, summary_markdown

render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
AWKWARD = "a|b @octocat <script>alert(1)</script> <think> #12 [x](http://e.test) `c` **d**\n\n</details>"


@given(st.text("ab1 |\\`*_[]()<>&;#@!~-+=.:/\n", min_size=1).filter(str.strip))
@example(AWKWARD)
@example("12. a")
def test_text_stays_text(text):
    line = escape(text)
    for source, shape in ((f"| h |\n| --- |\n| {line} |", "<td>(.*)</td>"), (f"- {line}", "<li>(.*)</li>")):
        (shown,) = re.findall(shape, render(source))
        assert "<" not in shown and not re.search(r"[@#]\w|://", shown)
        assert html.unescape(shown).replace("\u2060", "") == " ".join(text.split())


def test_outputs_and_names_stay_text(tmp_path):
    lab = Lab(tmp_path)
    base, head = (lab.run(scripted({AWKWARD: ends}, salt=AWKWARD)) for ends in ("PP", "FP"))
    for document in (comparison_markdown(lab.compare(base, head), [head.summary]), summary_markdown(head.summary)):
        page = render(document)
        assert "a|b" in page and "&lt;script&gt;" in page
        assert "@octocat" not in page and not re.search("<(script|think|a|code|strong)", page)
        assert page.count("<details>") == page.count("</details>") > 0


def test_a_long_report_fits_in_a_comment_and_leads_with_lost_coverage(tmp_path):
    lab = Lab(tmp_path)
    base, head = (scripted(ends, salt="😀<" * 500) for ends in ("P" * 201, "F" * 200 + "-"))
    document = comparison_markdown(lab.compare(base, head, limit=200))
    assert MAX_BYTES - 2000 < len(document.encode()) <= MAX_BYTES <= 65_536
    assert document.startswith("## ❌ FAILED: coverage was lost") and "### Lost coverage" in document[:150]
    assert document.count("<details>") == document.count("</details>") and "left out" in document[-100:]
