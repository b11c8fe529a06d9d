"""What one worker builds at start-up and every request uses."""

from dataclasses import dataclass

from prefold.accounting import Accountant
from prefold.bodies import Intake
from prefold.extraction.extractor import Extractor
from prefold.options import Options
from prefold.policy_file import PolicyFile
from prefold.response_cache import ResponseCache
from prefold.shaping import Shaper
from prefold.upstream import Upstream
from prefold_cache_keys.stores import Stores


@dataclass(frozen=True, slots=True)
class Services:
    options: Options
    policy_file: PolicyFile
    stores: Stores
    intake: Intake
    shaper: Shaper
    cache: ResponseCache
    upstream: Upstream
    accountant: Accountant
    extractor: Extractor
