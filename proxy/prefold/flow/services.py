"""What one worker builds at start-up and every request uses."""

from dataclasses import dataclass

from prefold.accounting import Accountant
from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold.extraction.extractor import Extractor
from prefold.flow.bodies import Intake
from prefold.flow.response_cache import ResponseCache
from prefold.flow.shaping import Shaper
from prefold.upstream.sender import Sender
from prefold_cache_keys.stores import Stores


@dataclass(frozen=True, slots=True)
class Services:
    options: Options
    policy_file: PolicyFile
    stores: Stores
    intake: Intake
    shaper: Shaper
    cache: ResponseCache
    upstream: Sender
    accountant: Accountant
    extractor: Extractor
