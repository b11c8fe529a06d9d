"""The store's keys for what the extractor finds, and for the findings that a fold settled on."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.request.versions import labels_to_read, scope_of, subjects_of, tags_of
from prefold_cache_keys.keys import key_of
from prefold_cache_keys.protocols import Snapshot
from prefold_cache_keys.scopes import Label
from prefold_policies.compact.ledger import GENERATOR_VERSION
from prefold_policies.enforce.withhold import declared_by
from prefold_policies.prompt.item import DocumentRef
from prefold_policies.proposals import PROPOSALS_VERSION
from prefold_policies.proposals.findings import Findings
from prefold_policies.shaping.plan import Plan

# Each names a stored format, so that no release reads another's.
BATCH_FORMAT, CHOICE_FORMAT = "batch1", "choice1"

encoded = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Findings).decode


def decoded(value: bytes | None) -> Findings:
    """Decodes stored findings. A value that is absent or damaged reads as nothing found, on every replica alike."""
    try:
        return _decode(value or b"")
    except msgspec.DecodeError:
        return Findings()


class FindingKeys(Struct, frozen=True):
    """Makes the store keys of one request, from the versions that were read before its work began."""

    call: Call
    destination: Destination
    documents: frozenset[DocumentRef]
    snapshot: Snapshot
    plan: Plan

    def of_batches(self, batches: list[range]) -> list[str]:
        return [self._key(BATCH_FORMAT, batch.stop, batch.start) for batch in batches]

    def of_choice(self) -> str:
        fold = self.plan.fold
        assert fold
        return self._key(CHOICE_FORMAT, fold.trigger, fold.cut, fold.allowance, self.plan.room)

    @property
    def tags(self) -> list[Label]:
        return tags_of(self.call, self.documents)

    def _key(self, kind: str, length: int, *inputs: object) -> str:
        """For a result that follows from `inputs` and the history's first `length` items.

        Documents that later turns bring, and edits to other callers' rules, leave it alone, and so the prefix too.
        """
        caller, policy, history = self.call.caller, self.plan.policy, self.plan.original.history
        native_ids = policy.settings.documents.native_ids
        documents = {
            each for at, outline in history.outlined() if at < length for each in declared_by(outline, native_ids)
        }
        documents.update(caller.documents)
        labels = labels_to_read(documents, subjects_of(caller), policy.settings.documents.chunk_separator)
        states = {label: self.snapshot.states[label] for label in labels}
        snapshot, generator = Snapshot(self.snapshot.epoch, states), f"{GENERATOR_VERSION} {PROPOSALS_VERSION}"
        scope = scope_of(self.call, self.destination, documents, snapshot, generator)
        scope = replace(scope, policy_version=policy.settings.fingerprint.hex())
        return key_of(kind, scope, policy.profile.vocabulary, self.plan.history.chain[length], encoded(inputs))
