from trialkit.records.usage import Cost


def test_only_what_was_free_reads_as_zero():
    shown = [str(Cost(usd, "estimated")) for usd in (None, 0, 0.000002, 0.00028, 1234.5)]
    assert shown == ["n/a", "~$0.0000", "~$0.000002", "~$0.0003", "~$1,234.50"]
