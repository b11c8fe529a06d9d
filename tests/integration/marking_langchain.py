"""Asks one question over two chunked articles, marked as the docs say. Runs in LangChain's own venv.

Usage: marking_langchain.py BASE_URL RECIPE ARTICLES_AS_JSON
"""

import json
import sys
import textwrap
from html import escape

from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI


class Chunks(BaseRetriever):
    articles: dict[str, str]

    def _get_relevant_documents(self, query):
        chunks = ((id, chunk) for id, text in self.articles.items() for chunk in textwrap.wrap(text, 200))
        return [Document(chunk, metadata={"source": id}) for id, chunk in chunks]


def main(base_url, recipe, articles):
    exec(recipe, names := {"escape": escape})
    prompt = ChatPromptTemplate([("system", "Answer from this alone:\n{context}"), ("human", "{question}")])
    given = {"context": Chunks(articles=json.loads(articles)) | names["context"], "question": RunnablePassthrough()}
    (given | prompt | ChatOpenAI(model="gpt-5.4", base_url=base_url, api_key="sk-test")).invoke("Who earns what?")


if __name__ == "__main__":
    main(*sys.argv[1:])
