"""The `hsmm-jax` command. Each subcommand imports what it needs, so that `--help` is quick."""

from hsmm_jax.cli import cycles, decoding, fitting, sampling, simulation
from latent_core.commands import new_command

app = new_command("Label logs with a hidden semi-Markov model: by default, menstrual logs with 19 reproductive states.")
for command in (
    decoding.label,
    cycles.events,
    cycles.cycles,
    cycles.forecast,
    cycles.users,
    decoding.score,
    fitting.fit,
    sampling.sample,
    simulation.simulate,
    simulation.demo,
):
    app.command()(command)
