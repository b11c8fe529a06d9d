"""A LangChain chat over a few articles, with what it retrieves in the system prompt. Runs in LangChain's own venv.

Usage: retrieval_chain.py BASE_URL OPENING_TAG CLOSING_TAG
"""

import sys

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI

TOPICS = ("refunds", "shipping", "warranty", "invoices", "passwords")


class Articles(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [
            Document(f"The article on {topic} says to ask desk {len(topic)}.") for topic in TOPICS if topic in query
        ]


def main(base_url, opening, closing):
    system = f"Answer from the context alone.\n\n{opening}\n{{context}}\n{closing}\n\nUse three sentences at most."
    prompt = ChatPromptTemplate([("system", system), MessagesPlaceholder("history"), ("human", "{question}")])
    context = (
        (lambda given: given["question"]) | Articles() | (lambda found: "\n\n".join(d.page_content for d in found))
    )
    model = ChatOpenAI(model="gpt-5.4", base_url=base_url, api_key="sk-test")
    chain = RunnablePassthrough.assign(context=context) | prompt | model | StrOutputParser()
    history = []
    for topic in TOPICS:
        question = f"What are the rules for {topic}?"
        answer = "".join(chain.stream({"question": question, "history": history}))
        history += [("human", question), ("ai", answer)]
        print(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
