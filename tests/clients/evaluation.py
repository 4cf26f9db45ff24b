"""An evaluation that never imports Cloche. It prints its accuracy and the answers."""

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


def reply(messages, *options):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call(
            "mockllm/model", "bash", {"command": "cat note; hostname"}
        )
    output.usage = ModelUsage()
    return output


samples = [
    Sample("Read the note.", target=word, files={"note": word}) for word in ("quince", "medlar")
]
task = Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox="cloche")
[log] = eval(task, get_model("mockllm/model", custom_outputs=reply), display="none")
assert log.status == "success", log.error
print(
    log.results.scores[0].metrics["accuracy"].value,
    *(sample.output.completion for sample in log.samples),
)
