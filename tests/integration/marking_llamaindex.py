"""Asks one question over two chunked articles, marked as the docs say. Runs in LlamaIndex's own venv.

Usage: marking_llamaindex.py BASE_URL RECIPE ARTICLES_AS_JSON
"""

import json
import sys
from html import escape

from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.llms.openai import OpenAI


def main(base_url, recipe, articles):
    exec(recipe, names := {"escape": escape, "BaseNodePostprocessor": BaseNodePostprocessor})
    index = VectorStoreIndex.from_documents(
        [Document(id_=id, text=text) for id, text in json.loads(articles).items()],
        transformations=[TokenTextSplitter(chunk_size=60, chunk_overlap=0)],
        embed_model=MockEmbedding(embed_dim=4),
    )
    model = OpenAI(model="gpt-4.1", api_base=base_url, api_key="sk-test")
    engine = index.as_query_engine(llm=model, similarity_top_k=100, node_postprocessors=[names["Mark"]()])
    engine.query("Who earns what?")


if __name__ == "__main__":
    main(*sys.argv[1:])
