"""What one worker builds at start-up and every request uses."""

from dataclasses import dataclass, field

from prefold.accounting import Accountant
from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold.engine.shaper import Shaper
from prefold.extraction.extractor import Extractor
from prefold.flow.bodies import Intake
from prefold.flow.learning.learner import Memory
from prefold.flow.notices import Notices
from prefold.flow.response_cache import ResponseCache
from prefold.flow.threads import Threads
from prefold.upstream.salts import Salts
from prefold.upstream.sender import Sender
from prefold.upstream.servers import Servers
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
    servers: Servers
    salts: Salts
    memory: Memory
    notices: Notices = field(default_factory=Notices)
