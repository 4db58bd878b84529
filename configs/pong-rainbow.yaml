# Rainbow on the compact torso, sized for Pong on two CPU cores.
extends: pong
steps: 600_000
network: {head: categorical, atoms: 51, v_min: -3, v_max: 3, noisy: true, noisy_sigma: 0.1}
learner: {double: true}
replay: {priority: loss}
eval: {stop_at: 18}
