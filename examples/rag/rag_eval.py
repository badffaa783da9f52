from app import answer

import trialkit as tk


@tk.eval(cases="questions.jsonl", fail_under=0.8)
def help_desk(question):
    """Does the help desk find the right passages, and cite them?"""
    return answer(question)


@help_desk.score(pass_at=1)
def recall(output, relevant):
    return tk.scorers.recall_at_k(output["retrieved"], relevant, k=3)


@help_desk.score(required=False)
def ndcg(output, relevant):
    return tk.scorers.ndcg(output["retrieved"], relevant, k=3)


@help_desk.score
def cited(output):
    return tk.scorers.citations(output["answer"], output["retrieved"])


@help_desk.score
def correct(output, fact):
    return tk.scorers.contains(output["answer"], fact)
