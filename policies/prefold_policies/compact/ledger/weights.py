"""The numbers that decide what a ledger keeps. A policy can scale them further, under `ledger.weights`.

A clause's weight is how likely its kind is to be needed later. Prose gets its weight from the scorer, between 0 and 1.
"""

# Weights, from the most needed to the least.
TERMS = 2.0  # The limits and conditions of a document are why it was fetched.
EFFECT = 1.2  # A change, or a person's answer through a tool, cannot be had again by asking.
DELEGATED = 1.3  # Another agent's report sums up turns that this history never held.
STATE = 0.8  # To-dos, plans, paths and commits tell where the work stands.
RUN = 0.6  # A command, its outcome and newly written text can be had again, but only by doing the work again.
CODE = 0.3  # Lines of a file or of output are one read away.
DETAIL = 0.15  # The rest of a long argument, or a line of a paste, seldom matters by itself.
LONG_PASTE = 0.06  # The rest of a long paste is some program's output, though it has the user's weight on top.

# These multiply a weight.
REMARK = 1.3  # What the assistant made of some code or output is needed more often than that text is.
REPORT = 1.7  # What it tells the user has been checked, and what it says between two calls has not.
LAST_REPORT = 1.5  # The request in progress most often builds on the report before it.
ANSWERS = 1.5  # What a person says when asked is what the assistant lacked.
DOUBT = 0.3  # A guess or a question that the assistant put to itself is no finding.
BEFORE_A_CHANGE = 1.5  # What it said just before it changed a file is its reason for that.
TRIAL = 0.15  # The text of a script that was only written to be run says less than its outcome.
EARLIER_RUN = 0.6  # The same program has run again since.
OLDEST = 0.5  # This is left to the work of the first turn, since later work has most likely overtaken it.
FURTHER_BLOCK = 0.25  # Each further block of one text has its weight divided by this much more.

# Shares of the room, each of what the steps before it have left.
SHARE_BESIDE_NOTE = 0.7  # With less of its usual size, readers missed facts from files that a note leaves out.
NOTE_SHARE = 0.8  # A hand-over note leaves some room for the list of changed files.
RULES_SHARE = 0.5  # Further rules compete with the rest of what people said, since many a rule has no cue.
STATE_SHARE = 0.45  # The plan, the lists and the last checks leave more than half for what was found.
CROWDED_STATE_SHARE = 0.3  # They get less where a person's words do not all fit.
INSTRUCTIONS_SHARE = 0.3  # Longer instructions are only pointed to.
EFFECTS_SHARE = 0.2  # Commands with effects get this much, newest first, whatever they score.
FINDINGS_SHARE, FEW_FINDINGS_TOKENS = 0.03, 200  # Even a crowded chat keeps the larger of these for the other side.

# How much a term tells. A word tells more the fewer clauses share it, and a name the more often the work returns to it.
USED_NAME, PRINTED_NAME, PRINTED_WORD = 2.0, 0.1, 0.5  # What only a tool printed has not mattered to anyone yet.
SHOWN_WORD, SHOWN_NAME = 0.4, 0.1  # This much is left of a term once the prompt shows it.
ANY_WORD, ANY_CODE_TOKEN = 0.03, 0.11  # Known terms can still make a new statement, and code speaks through its signs.

# The ledger's size, as shares of the room that it has together with the recent turns.
LEAST_SHARE = 0.1  # Under a very large budget, `usual_tokens` would be too little for so long a history.
WORK_SHARE = 0.2  # This stays for the work, beside a person's words that outgrow the usual size.
RECENT_SHARE, RECENT_TOKENS = 0.3, 600  # The smaller of these always stays for the recent turns.
SMALL_TALK_SHARE, SMALL_TALK_TOKENS = 0.05, 400  # A large ledger brings the next fold sooner, so chatter adds little.

LIKELY = 0.5  # A person's sentence that scores this is taken for a constraint.
SURELY_NEEDED = 0.9  # One that scores this counts as a wish without any cue, and so in any language.
MAY_BE_A_RULE = 0.3  # One that scores this is not left out without a warning.
