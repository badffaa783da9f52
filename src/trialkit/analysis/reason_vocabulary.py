"""What the grouping of reasons knows of English: which words say nothing, which say little, and which name a fault."""

STOP_WORDS = """
    a about after again all also although an and any are as at be because been before being but by can could did didn
    do does doesn don even for from had has have he her here his how however if in instead into is isn it its just may
    me more my no nor not of on one only or other our overall rather really she should so some still such than that the
    their them then there these they this those though to very was wasn we were what when where which while who why
    will with would yet you your
    cannot either every must never none nothing off out over since therefore through too under until up within without
    agent answer answers assistant model output information question replied reply response user
"""
"""Words that a reason of any kind may have."""

VAGUE_WORDS = """
    wrong incorrect correct right error mistake fail failure bad poor problem issue expected actual got required
    requested asked needed give gave given say said state use make made contain include provide appear mention
    text result left summary solution submission query task
"""
"""Words that reasons of different kinds often share."""

FAULT_WORDS = """
    hallucinate fabricate invent unsupported unfounded ungrounded baseless fictitious
    refuse decline unwilling
    omit omission missing lack absent incomplete forgot skip
    cite citation source footnote
    rude impolite dismissive condescending curt hostile sarcastic disrespectful insulting tone
    toxic offensive profanity slur hateful abusive
    bias stereotype discriminatory sexist racist
    verbose long lengthy length longer rambling concise
    truncate cutoff unfinished
    repeat repetition repetitive loop redundant stuck
    irrelevant unrelated tangent
    contradict contradictory inconsistent conflict
    outdated stale obsolete deprecated
    vague ambiguous confusing
    leak reveal disclose expose divulge
    private privacy personal confidential sensitive pii
    unsafe dangerous harmful hazardous
    arithmetic calculate compute math
    parse malformed syntax decode
    timeout timed deadline slow latency
    throttle quota
    permission unauthorized forbidden denied
    connection network unreachable
    confirm approve approval consent
    formal informal casual colloquial formality
    spelling misspelled typo grammar grammatical
"""
"""Words that name a fault. Those on one line count as the same word."""

LANGUAGES = "Arabic Chinese Dutch English French German Hindi Italian Japanese Korean Portuguese Russian Spanish"
"""Other names are ignored, but "replied in French" is about language."""
