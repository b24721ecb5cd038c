"""How often a task recalls the fact that it needs, by `min_similarity`. The pairs are model-written."""

import argparse

import numpy as np

from ripstop.search.embeddings import embedder

PAIRS = {
    "Where do I live?": "The user lives in Lisbon.",
    "Suggest something for dinner.": "The user is vegetarian.",
    "Can I eat satay sauce?": "The user is allergic to peanuts.",
    "What is my name?": "The user's name is Ana.",
    "How should you send my money back?": "Prefers refunds as store credit.",
    "Book me a flight to Rome.": "The user likes window seats on planes.",
    "What should I get my kid for her birthday?": "The user has a daughter who is six.",
    "Write a function that parses dates.": "The user programs in Python.",
    "When can we schedule a call?": "The user is only free on Tuesday mornings.",
    "What is my dog called?": "Has a beagle named Max.",
    "Which plan am I on?": "The user has the Enterprise subscription.",
    "How much is that in my currency?": "The user pays in euros.",
    "What do I do for a living?": "The user works as a nurse.",
    "Recommend an album.": "The user loves jazz.",
    "Which size should I order?": "The user wears size 42 shoes.",
    "How will you contact me?": "The user wants email, never phone calls.",
    "What is my favourite colour?": "The user's favourite colour is green.",
    "Where can I charge my car?": "The user drives a Nissan Leaf.",
    "Plan a workout for me.": "The user has a bad knee and cannot run.",
    "Order my usual drink.": "The user drinks oat milk lattes.",
}
RECALL = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedding")
    model = embedder(parser.parse_args().embedding)
    similarity = model.embed(list(PAIRS)) @ model.embed(list(PAIRS.values())).T
    among_nearest = similarity >= np.sort(similarity)[:, [-RECALL]]
    for least in (0.1, 0.15, 0.2, 0.3, 0.5, 0.7):
        recalled = among_nearest & (similarity >= least)
        right = int(recalled.trace())
        others = (recalled.sum() - right) / len(PAIRS)
        print(f"{least}: the right fact for {right} of {len(PAIRS)} tasks, and {others:.1f} others a task")


if __name__ == "__main__":
    main()
