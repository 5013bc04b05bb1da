"""The request loop: one JSON line in, one JSON line out, until the pipe closes."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import os
import traceback
from typing import IO, Any

from inferdyno.spec import messages
from inferdyno.spec.errors import MismatchError, UnavailableError, UnsupportedError

_REASON_LENGTH = 400
_FRAMES = 3
"""Of a traceback, this many are shown from each end."""
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FUNCTIONS = os.path.join(_PACKAGE, "engines", "python")
_IMPORTLIB = os.path.dirname(importlib.__file__)

# Handlers are named, not imported, so that a worker loads only the modules that it is asked for.
HANDLERS: dict[type, str] = {
    messages.ListEngines: "discovery.list_engines",
    messages.Describe: "discovery.describe",
    messages.Prepare: "session.prepare",
    messages.Fork: "forking.fork",
    messages.EndFork: "forking.end_fork",
    messages.WriteLoader: "discovery.write_loader",
    messages.IdentifyCard: "cuda.device_uuid",
    messages.ReadMemory: "bandwidth.read_memory",
    messages.CropImages: "samples.crop",
}
CASE_HANDLERS: dict[type, str] = {
    messages.SaveOutputs: "session.Session.save_outputs",
    messages.TimeSlice: "session.Session.time_slice",
    messages.TimeRequests: "requests.time_requests",
    messages.SaveRequestOutputs: "requests.save_outputs",
    messages.TimePrompt: "tokens.time_prompt",
    messages.TimeTokens: "tokens.time_tokens",
    messages.SaveLogits: "tokens.save_logits",
    messages.ServeReplies: "replies.serve_replies",
    messages.SaveTimes: "session.Session.save_times",
    messages.ReadResident: "session.Session.read_resident",
    messages.Inspect: "session.Session.inspect",
    messages.ServeSlice: "load.serve_slice",
    messages.Endure: "sustain.endure",
    messages.CountEvents: "counters.count",
    messages.StartProfile: "profiling.start",
    messages.ProfileBurst: "profiling.burst",
    messages.FinishProfile: "profiling.finish",
    messages.StartTaps: "layer_errors.start_taps",
    messages.SaveTaps: "layer_errors.save_taps",
    messages.StartTrace: "layer_errors.start_trace",
    messages.TraceSample: "layer_errors.trace_sample",
    messages.FinishTrace: "layer_errors.finish_trace",
    messages.Classify: "samples.classify",
    messages.ScoreRequests: "samples.score_requests",
    messages.RunStretch: "stream.stretch",
    messages.Detect: "stream.detect",
    messages.AddStages: "detecting.add_stages",
    messages.PlayStreams: "video.play",
    messages.ScreenFrames: "video.screen",
}
"""These take the loaded case's `Session`, and then the request."""
SCENARIOS = {
    "model": "session.ModelScenario",
    "operator": "session.ModelScenario",
    "generation": "tokens.TokenScenario",
    "server": "replies.ServerScenario",
    "requests": "requests.RequestScenario",
    "pipeline": "stream.PipelineScenario",
}


@functools.lru_cache(maxsize=None)
def resolve(path: str) -> Any:
    """What a table names, in this package."""
    module, *names = path.split(".")
    return functools.reduce(getattr, names, importlib.import_module(f"inferdyno.worker.{module}"))


def _take_private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the pipes for ourselves: whatever a native library prints then goes to the log."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _users_frames(error: BaseException) -> str:
    """The end of the traceback, on lines of its own, if the error is from the user's function."""
    frames = traceback.extract_tb(error.__traceback__)
    if not any(frame.filename.startswith(_FUNCTIONS) for frame in frames):
        return ""
    theirs = [f for f in frames if not f.filename.startswith((_PACKAGE, "<frozen", _IMPORTLIB))]
    shown = [*theirs[:_FRAMES], *theirs[_FRAMES:][-_FRAMES:]]
    text = "".join(
        f"\n  File {f.filename}, line {f.lineno}, in {f.name}\n    {f.line}" for f in shown
    )
    return text.replace(f"File {os.getcwd()}{os.sep}", "File ")


def _fault(error: BaseException) -> messages.Fault:
    text = " ".join(str(error).split())[:_REASON_LENGTH]
    if isinstance(error, UnsupportedError):
        return messages.Fault("unsupported", text)
    if isinstance(error, UnavailableError):
        return messages.Fault("unavailable", text)
    if isinstance(error, MismatchError):
        return messages.Fault("mismatch", text)
    return messages.Fault("failed", f"{type(error).__name__}: {text}{_users_frames(error)}")


def _scenario_name(request: messages.LoadCase) -> str:
    if request.generation and request.generation.served:
        return "server"
    return "requests" if request.requests else request.kind


def _answer(request: object, session: Any) -> tuple[object, Any]:
    """The reply, and the session from now on."""
    if isinstance(request, messages.LoadCase):
        # Importing it first keeps its libraries' memory from being charged to the model.
        scenario = resolve(SCENARIOS[_scenario_name(request)])
        session = resolve("session.Session")(request, scenario)
        return session.load_ns, session
    if isinstance(request, messages.Unload):
        return session.close(), None
    if handler := CASE_HANDLERS.get(type(request)):
        return resolve(handler)(session, request), session
    return resolve(HANDLERS[type(request)])(request), session


def main(_arguments: list[str]) -> None:
    """Serve the controller."""
    faulthandler.enable()
    requests, replies = _take_private_pipes()
    replies.write(b"\n" + messages.GREETING)
    replies.flush()
    session, pid = None, os.getpid()
    while line := requests.readline():
        try:
            request = messages.decode(line)
            answer, session = _answer(request, session)
            if isinstance(request, messages.Fork) and os.getpid() == pid:
                # Whatever was read ahead, the fork has answered.
                requests = os.fdopen(os.dup(requests.fileno()), "rb")
            reply = messages.encode(answer)
        except (Exception, SystemExit) as error:  # The cause goes to the log and the row.
            traceback.print_exc()
            reply = messages.encode(_fault(error))
        replies.write(reply.encode() + b"\n")
        replies.flush()
    # An engine's threads or exit handlers may never return.
    os._exit(0)
