"""The 19-state model of the menstrual cycle and pregnancy, by Symul and Holmes."""

from hsmm_jax.reproductive.states import meanings, model

__all__ = ["meanings", "model"]
