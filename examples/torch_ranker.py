"""Trains a ranker in PyTorch, and answers a ranking request with it. Neither step needs TensorFlow.

    python examples/clicks.py out
    python examples/torch_ranker.py train out ranker.pt
    python examples/torch_ranker.py serve out ranker.pt

`serve` ranks 500 raw items for one user. The dataset's test split holds that very request, so it can show that each
score is the one that the model gives offline.
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn

import recprep

WIDTH, EPOCHS = 16, 4


class Ranker(nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        specs = recprep.manifest(folder).schema.features
        self.item, self.genre = (nn.Embedding(specs[name].cardinality, WIDTH) for name in ("item", "genre"))
        self.history = nn.EmbeddingBag(specs["history"].cardinality, WIDTH)
        for table in (self.item, self.genre, self.history):
            nn.init.normal_(table.weight, std=0.1)
        self.top = nn.Sequential(nn.Linear(2 * WIDTH + 1, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, features: dict) -> torch.Tensor:
        """It takes a batch of `torch_dataset`, or the NumPy arrays of the transformer."""
        item, genre, price = (torch.as_tensor(features[name]) for name in ("item", "genre", "price"))
        seen, lengths = map(torch.as_tensor, features["history"])
        taste = self.history(seen, lengths.cumsum(0) - lengths)
        candidate = self.item(item[:, 0]) + self.genre(genre[:, 0])
        return self.top(torch.cat([candidate, candidate * taste, price], 1))[:, 0]


def train(folder: str, path: str) -> None:
    torch.manual_seed(0)
    model, dataset = Ranker(folder), recprep.torch_dataset(folder, batch_size=512)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(EPOCHS):
        dataset.set_epoch(epoch)
        for features, labels, weights in dataset:
            optimizer.zero_grad()
            clicked = labels["clicked"][:, 0].float()
            nn.functional.binary_cross_entropy_with_logits(model(features), clicked, weights["clicked"]).backward()
            optimizer.step()
    torch.save(model.state_dict(), path)


@torch.no_grad()
def serve(folder: str, path: str) -> None:
    model, transform = Ranker(folder), recprep.transformer(folder)
    model.load_state_dict(torch.load(path))

    request = json.loads(Path(f"{folder}.request.json").read_text())
    scores = model(transform.rank(request["user"], request["items"]))
    best = [request["items"]["item"][place] for place in scores.topk(5).indices]
    print(f"The best of {len(scores)} items: {best}")

    stored, _, _ = next(iter(recprep.torch_dataset(folder, "test", batch_size=len(scores), shuffle=False)))
    print(f"Scores that differ from the offline ones: {int((model(stored) != scores).sum())}")


if __name__ == "__main__":
    {"train": train, "serve": serve}[sys.argv[1]](*sys.argv[2:])
