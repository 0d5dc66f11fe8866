// Heckman's model, vectorised over the selected and the unselected rows.
data {
  int n1; int n0; int kx; int kz;
  matrix[n1, kx] X; matrix[n1, kz] Z1; matrix[n0, kz] Z0; vector[n1] y;
}
parameters {
  vector[kx] beta; vector[kz] gamma;
  real<lower=0> sigma; real<lower=-1, upper=1> rho;
}
model {
  vector[n1] r = (y - X * beta) / sigma;
  target += std_normal_lupdf(r) - n1 * log(sigma);
  target += std_normal_lcdf((Z1 * gamma + rho * r) / sqrt(1 - square(rho)));
  target += std_normal_lcdf(-(Z0 * gamma));
  beta ~ std_normal(); gamma ~ std_normal(); sigma ~ std_normal(); rho ~ normal(0, 0.25);
}
