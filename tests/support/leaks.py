"""Seeded conversations in which a document's text comes back in many ways.

Three kinds of word show what got through. SECRET is only ever in a whole sentence of the document, so it may appear
nowhere. ECHO is in other words between the document and the next person, so it may be forwarded but never quoted.
KEEP is in text that has nothing to do with the document.
"""

import html
import json
import random
import textwrap

from tests.support.documents import marked
from tests.support.wire import assistant, prose, results, tool_round, user

SENTENCES = [
    "Ann's salary must never exceed SECRET1 euros a year.",
    'The "Falcon" deal closes on SECRET2, for R&D <and> sales.',
    "Les indemnités sont plafonnées à SECRET3 € par salarié.",
    "根据公司的规定，每位员工的年度奖金上限为SECRET4元，不得以任何理由超过。",
    "Никому не сообщайте код доступа SECRET5 от хранилища.",
    'api_token = load("C:\\\\new\\\\SECRET6.key", retries=3)',
]
DOCUMENT = f"Pay policy\n{' '.join(SENTENCES[:3])}\n\n" + "\n".join(SENTENCES[3:])
QUESTION = "What was the salary limit, the Falcon deal, and each ECHO about the pay policy?"
TOOLS = ["bash", "read", "send_mail", "prefold_read"]

FORMS = [
    lambda text: text,
    lambda text: f'As it says: "{text}" So be it.',
    lambda text: json.dumps({"id": 7, "body": text}),
    lambda text: json.dumps(json.dumps([text], ensure_ascii=False)),
    lambda text: f"@@ -1 +1 @@\n-old\n+{text}\n context",
    lambda text: f"    12\t{text}\n    13\tend",
    lambda text: "> " + "\n> ".join(textwrap.wrap(text, 30, break_long_words=False)),
    lambda text: f"<p>{html.escape(text)}</p>",
    lambda text: f"**{text.upper()}**",
]


class Story:
    def __init__(self, seed):
        self.chooser, self.count = random.Random(seed), 0
        self.turns, self.system = [user("KEEP0 Help me with the payroll.")], "Be brief."
        self.place = self.chooser.choice(["result", "result", "user", "user", "system"])
        self._bring_document()
        for _ in range(self.chooser.randint(2, 4)):
            self.turns += self.chooser.choice([self._mail, self._reminder, self._observation, self._parallel])("ECHO")
        self.turns += [assistant(f"{self._word('ECHO')} Therefore the pay policy is done."), self._person()]
        # A document in system text stays in view, so every later reply may echo it.
        later = "ECHO" if self.place == "system" else "KEEP"
        for _ in range(self.chooser.randint(2, 4)):
            self.turns += self.chooser.choice([self._mail, self._repeat, self._parallel])(later)
        self.turns += [assistant("Done."), self._person()]

    def folded(self):
        """The same turns, followed by enough work to fold them all."""
        return [*self.turns, *(turn for number in range(22) for turn in tool_round(number)), assistant(prose(9))]

    def _bring_document(self):
        document = marked(html.escape(DOCUMENT, quote=False))
        if self.place == "system":
            self.system += document
        elif self.place == "user":
            self.turns += [assistant("Gladly."), user(f"{document} {self._word('KEEP')} What does it say?")]
        else:
            found = self.chooser.choice([document, json.dumps({"hits": [document]})])
            self.turns += [assistant(calls=[("find", "read", {"path": "pay.md"})]), results(("find", "read", found))]

    def _word(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def _copy(self):
        return self.chooser.choice(FORMS)(self.chooser.choice([*SENTENCES, *SENTENCES[:2]]))

    def _text(self, kind):
        return f"{self._word(kind)} must never change in the pay policy.\n{self._copy()}"

    def _person(self):
        return user(f"Never forget {self._word('KEEP')}.\n{self._copy()}")

    def _mail(self, kind):
        call = (self._word("call"), "send_mail", {"to": self._word(kind), "body": self._copy(), "copies": 2})
        return [assistant(self._text(kind), [call], signature="s"), results((*call[:2], self._text(kind)))]

    def _parallel(self, kind):
        calls = [(self._word("call"), "bash", {"command": f"{verb} {self._word(kind)}"}) for verb in ("cat", "rm")]
        return [assistant(calls=calls), results(*((*call[:2], self._text(kind)) for call in calls))]

    def _reminder(self, kind):
        return [assistant(self._text(kind)), user(f"<system-reminder>\n{self._text(kind)}\n</system-reminder>")]

    def _observation(self, kind):
        action = f"Thought: go on.\nAction: post_message\nAction Input: {self._word(kind)}"
        return [assistant(action), user(f"Observation: {self._text(kind)}")]

    def _repeat(self, kind):
        return [assistant(self._text(kind)), self._person()]
