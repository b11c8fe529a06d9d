"""How Anthropic, and the clouds that host its models, refuse a Messages request."""

from prefold.apis.common.refusals import NUMBER, Extra, Wording

_UNNAMED_BETA = r"invalid beta flag"  # Bedrock

REFUSALS = Wording(
    overflow=r"(?:prompt|input) is too long|exceed context limit",
    figures=(  # some servers escape the ">" between the figures
        rf"too long: (?P<prompt>{NUMBER}) tokens \S{{1,6}} (?P<limit>{NUMBER}) maximum",
        rf"context limit: (?P<prompt>{NUMBER}) \+ (?P<output>{NUMBER}) \S{{1,6}} (?P<limit>{NUMBER})",
    ),
    too_many_images=(
        rf"(?:too much media|too many images and documents): [\w +]{{1,60}} \S{{1,6}} (?P<limit>{NUMBER})",
        r"max allowed size for many-image requests",  # past some number of images, each must be smaller
    ),
    extras={
        Extra.MARKS: r"cache_control|prompt caching",
        Extra.BINDING: rf"block_binding|prefix_mismatch_behavior|thinking-binding-controls|{_UNNAMED_BETA}",
        Extra.COMPACTION: rf"context_management|compact[_-]2026|{_UNNAMED_BETA}",
    },
    stale_reasoning=r"bound to a different conversation",
)
