"""Networks: the reference methods, their training, and saliency models."""
