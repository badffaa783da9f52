"""Do more examples in the prompt help? A model wrote the cases, and they are model-labelled."""

from app import ONE_EXAMPLE, THREE_EXAMPLES, find_destination

import trialkit as tk

PROMPTS = {"one-example": ONE_EXAMPLE, "three-examples": THREE_EXAMPLES}


# A floor for a model of 135M parameters, a little under the weaker prompt's recorded 50%. Ask more of a real one.
@tk.eval(cases="requests.csv", matrix={"prompt": PROMPTS}, fail_under=0.4)
def destination(message, prompt):
    return find_destination(message, prompt)


@destination.score
def right_city(output, city):
    return tk.scorers.exact(output.strip().removesuffix("."), city, ignore_case=True)
