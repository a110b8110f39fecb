"""A reconstruction of CapsIE (Everett, Durrant, Zhong and Leontidis, 2024).

The published model and loss were not available, so this is not claimed to reproduce its scores. It is EquiCaps'
projector with SIE's predictor: poses U are plain vectors, and U^ = W(a) U1. With Var and Cov on [A, U]:
L = 0.1 H(A2, A1) + 5 mse(U^, U2) + MeMax + 10 Var + 10 v(U^) / 2 + Cov.
"""

from torch import Tensor

from iebench.models import losses, options
from iebench.models.methods.base import Batch, Output
from iebench.models.methods.equicaps import CapsuleMethod
from iebench.models.networks.heads import HyperPredictor


class CapsIE(CapsuleMethod):
    """A reconstruction, not the published model."""

    title = "CapsIE (reconstruction)"

    class Options(CapsuleMethod.Options):
        pose_size: options.Capsules = 16
        pred_var_weight: options.Weight = 10.0

    def build(self) -> None:
        self.build_projector(self.options.pose_size)
        self.predictor = HyperPredictor(self.options.capsules * self.options.pose_size, self.setup.action.size)

    def forward(self, batch: Batch) -> Output:
        y1, a1, u1 = self.capsules(batch.images[:, 0])
        _, a2, u2 = self.capsules(batch.images[:, 1])
        predicted = self.predictor(u1, batch.actions[:, 0])
        return self.weighted(
            y1,
            equi=losses.mse(predicted, u2),
            pred_var=losses.variance(predicted) / 2,
            **self.shared_terms(a1, u1, a2, u2),
        )

    def transform(self, embeddings: Tensor, actions: Tensor) -> Tensor:
        return self.predictor(embeddings, actions)
