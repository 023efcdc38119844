# About what a random policy gets, and what counts as solved.
cartpole: [22, 195]
acrobot: [-500, -100]
