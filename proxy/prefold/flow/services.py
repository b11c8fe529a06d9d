"""What one worker builds at start-up and every request uses."""

from dataclasses import dataclass, field

from prefold.accounting import Accountant
from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold.engine.shaper import Shaper
from prefold.extraction.extractor import Extractor
from prefold.flow.bodies import Intake
from prefold.flow.lessons import Lessons
from prefold.flow.response_cache import ResponseCache
from prefold.flow.threads import Threads
from prefold.flow.unknown_models import UnknownModels
from prefold.upstream.sender import Sender
from prefold_cache_keys.stores import Stores


@dataclass(frozen=True, slots=True)
class Services:
    options: Options
    policy_file: PolicyFile
    stores: Stores
    intake: Intake
    shaper: Shaper
    threads: Threads
    cache: ResponseCache
    upstream: Sender
    accountant: Accountant
    extractor: Extractor
    lessons: Lessons = field(default_factory=Lessons)
    unknown_models: UnknownModels = field(default_factory=UnknownModels)
