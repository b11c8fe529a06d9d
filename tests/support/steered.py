"""A developer steers a coding agent. The manual shows the ledger of this conversation."""

from tests.support import wire

PLAN = """1. Retry a failed upload in `send_chunk`, with a growing pause.
2. Make the number of tries a setting.
3. Describe it in the manual."""
OLD = "    return client.put(url, chunk)"
NEW = """    for pause in backoff(settings.upload_tries):
        if (reply := client.put(url, chunk)).status != 503:
            return reply
        sleep(pause)"""


def _source(name):
    return "\n".join(f"{at}\t    total = total + weights[{at % 7}]  # {name}" for at in range(1, 130))


def _todos(done):
    tasks = ("Retry in send_chunk", "Add the setting", "Update the manual")
    return {
        "todos": [{"content": task, "status": "completed" if at < done else "pending"} for at, task in enumerate(tasks)]
    }


def steered_run():
    turns = [wire.user("Large uploads fail now and then. Find out why, and fix it.")]

    def call(tool, arguments, result, said=""):
        id = f"call_{len(turns)}"
        turns.extend([wire.assistant(said, [(id, tool, arguments)]), wire.results((id, tool, result))])

    call("Read", {"file_path": "store/upload.py"}, _source("upload"), "Let me look at the upload code.")
    call("Read", {"file_path": "store/client.py"}, _source("client"))
    turns.append(
        wire.assistant("The cause is that `send_chunk` gives up on the first 503, which the store sends under load.")
    )
    turns.append(
        wire.user("ok. when you add a setting, give it a default. and leave client.py alone, another team owns it")
    )
    call("ExitPlanMode", {"plan": PLAN}, "User has approved your plan.")
    call("TodoWrite", _todos(0), "Todos have been modified.")
    call("Edit", {"file_path": "store/upload.py", "old_string": OLD, "new_string": NEW}, "The file has been updated.")
    call("Bash", {"command": "pytest -q"}, "Exit code 1\nAttributeError: upload_tries\n3 failed, 38 passed in 2.10s")
    setting = {"file_path": "store/settings.py", "old_string": "    timeout: int = 30"}
    call(
        "Edit",
        setting | {"new_string": "    timeout: int = 30\n    upload_tries: int = 5"},
        "The file has been updated.",
    )
    call("Bash", {"command": "pytest -q"}, "41 passed in 2.31s")
    call("Bash", {"command": "git commit -qam 'Retry uploads' && git log --oneline -1"}, "7c41e09 Retry uploads")
    call("TodoWrite", _todos(2), "Todos have been modified.")
    call("Read", {"file_path": "docs/settings.md"}, _source("settings"))
    call("Bash", {"command": "ls docs"}, "index.md\nsettings.md")
    return turns
