"""A T5 model behind the least of Chat Completions that `prefold eval` needs.

Usage: python reader_server.py FOLDER PORT. It runs in the environment that local_model.py builds.
"""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

from ctranslate2 import Translator
from tokenizers import Tokenizer

LONGEST_REPLY = 128

folder, port = sys.argv[1:]
tokenizer, model = Tokenizer.from_file(f"{folder}/tokenizer.json"), Translator(folder, intra_threads=1)
tokenizer.no_truncation()


@cache
def complete(prompt, limit):
    """Greedy, so a prompt always gets the same reply. Nothing is cut off, however long the prompt."""
    tokens = tokenizer.encode(prompt).tokens
    [result] = model.translate_batch([tokens], beam_size=1, max_input_length=0, max_decoding_length=limit)
    [reply] = result.hypotheses
    message = {"role": "assistant", "content": tokenizer.decode(list(map(tokenizer.token_to_id, reply)))}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": "length" if len(reply) == limit else "stop"}],
        "usage": {"prompt_tokens": len(tokens), "completion_tokens": len(reply)},
    }


def as_prompt(messages):
    """The model knows no roles: it gets the earlier turns as a transcript, and the last one as its question."""
    *earlier, last = messages
    if not earlier:
        return last["content"]
    transcript = "\n".join(f"{message['role']}: {message.get('content') or ''}" for message in earlier)
    return f"Read this and answer the question.\n\n{transcript}\n\nQuestion: {last['content']}\nAnswer:"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"status": "ok"})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(complete(as_prompt(request["messages"]), min(request["max_completion_tokens"], LONGEST_REPLY)))

    def reply(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
