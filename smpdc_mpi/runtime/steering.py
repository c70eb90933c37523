"""The first rank's side of the steering commands."""

from smpdc_mpi.core import messages as m
from smpdc_mpi.runtime.engine import Setting
from smpdc_mpi.runtime.link import Post
from smpdc_mpi.store import requests
from smpdc_mpi.store.requests import Answer, Request

_EVERY_S = 0.2


class Steering:
    def __init__(self, setting: Setting, post: Post, job: str) -> None:
        self._setting = setting
        self._post = post
        self._job = job
        self._next_s = 0.0

    def step(self, now_s: float) -> None:
        if now_s >= self._next_s:
            self._next_s = now_s + _EVERY_S
            disk = self._setting.ports.disk
            for request in requests.claim(disk, self._job):
                requests.answer(disk, request.id, self._obey(request))

    def _obey(self, request: Request) -> Answer:
        everyone = range(self._post.size)
        match request.verb:
            case "stop":
                self._post.send(0, m.Stop("asked to by `stop`"))
                return Answer(True, "The job is committing, and will then stop.")
            case "pause":
                self._post.send_to(everyone, m.Pause(True))
                return Answer(True, "The job is paused. Tasks that are running run on.")
            case "resume" if not self._setting.stop_reason:
                self._post.send_to(everyone, m.Pause(False))
                return Answer(True, "The job goes on.")
        return Answer(False, f"The job cannot {request.verb} now.")
