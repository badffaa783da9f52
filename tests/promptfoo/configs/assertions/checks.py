def get_assert(output, context):
    return {"pass_": output == context["vars"]["out"], "score": 0.8, "reason": "", "named_scores": {"style": 0.5}}


def get_transform(output, context):
    return output[::-1]


def city(output, context):
    return "Paris"
