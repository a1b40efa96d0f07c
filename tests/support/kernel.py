"""Drive a real IPython kernel."""

import ast
import contextlib
import dataclasses
import json
import os
import queue
import re
import time

from jupyter_client.manager import KernelManager

_ANSI = re.compile(r"\x1b\[[0-9;]*m")


class KernelDied(AssertionError):
    pass


@dataclasses.dataclass
class Result:
    reply: dict
    messages: list  # (type, content), from IOPub

    def of(self, *kinds):
        return [content for kind, content in self.messages if kind in kinds]

    def stream(self, name):
        return _ANSI.sub("", "".join(one["text"] for one in self.of("stream") if one["name"] == name))

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def count(self):
        return self.reply["execution_count"]

    @property
    def values(self):
        return [content["data"]["text/plain"] for content in self.of("execute_result")]

    @property
    def traceback(self):
        return _ANSI.sub("", "\n".join(line for error in self.of("error") for line in error["traceback"]))

    @property
    def shown(self):
        """The final text of each display that is not empty."""
        displays = {}
        for position, content in enumerate(self.of("display_data", "update_display_data")):
            displays[content.get("transient", {}).get("display_id", position)] = content["data"]
        return [data["text/plain"] for data in displays.values() if data.get("text/html")]

    def check(self):
        assert self.ok, self.traceback + self.stream("stderr")
        return self


class Kernel:
    def __init__(self, env=None, cwd=None):
        self.manager = KernelManager(kernel_name="python3")
        # This interpreter, whichever kernel the machine has installed under that name.
        self.manager.kernel_spec.argv = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        self.manager.start_kernel(env={**variables, **(env or {})}, cwd=cwd)
        self._connect()

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def restart(self):
        self.client.stop_channels()
        self.manager.restart_kernel(now=True)
        self._connect()

    def start(self, code, cell_id=None, **content):
        request = {"code": code, "silent": False, "allow_stdin": True, "stop_on_error": False, **content}
        message = self.client.session.msg("execute_request", request, metadata={"cellId": cell_id})
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def finish(self, request, timeout=300, on_message=None, answers=()):
        messages, answers, deadline = [], list(answers), time.monotonic() + timeout
        while True:
            if answers:
                with contextlib.suppress(queue.Empty):
                    self.client.get_stdin_msg(timeout=0)
                    self.client.input(answers.pop(0))
            try:
                message = self.client.get_iopub_msg(timeout=0.1)
            except queue.Empty:
                if not self.manager.is_alive():
                    raise KernelDied from None
                assert time.monotonic() < deadline, "the cell did not end"
                continue
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    break
                messages.append((message["msg_type"], message["content"]))
                if on_message:
                    on_message(*messages[-1])
        while (reply := self.client.get_shell_msg(timeout=30))["parent_header"]["msg_id"] != request:
            pass
        result = Result(reply["content"], messages)
        # IPython only prints what its event callbacks raise, and a report is finished in one.
        printed = result.traceback + result.stream("stdout") + result.stream("stderr")
        assert "OwnFaultError" not in printed, printed
        return result

    def run(self, code, cell_id=None, **options):
        return self.finish(self.start(code, cell_id), **options)

    def evaluate(self, expression):
        """The value of an expression that can be written as JSON, without running a cell."""
        wanted = {"value": f"__import__('json').dumps({expression})"}
        answer = self.finish(self.start("", silent=True, user_expressions=wanted)).reply["user_expressions"]
        assert answer["value"]["status"] == "ok", answer
        return json.loads(ast.literal_eval(answer["value"]["data"]["text/plain"]))

    def report(self):
        return self.evaluate("__import__('ipy_inductor').last_report().to_dict()")
