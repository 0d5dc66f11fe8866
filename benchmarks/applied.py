"""On one core: the bootstrap beside a gretl loop, and what follows a large fit beside the fit."""

import numpy as np
from common import gretl, pin, timed

import heckjax as hj

SELECTION = ["educ", "exper", "exper2", "nwifeinc", "age", "kids5", "kids618"]


def bootstrap():
    mroz = hj.datasets.mroz().assign(
        exper2=lambda f: f.exper**2, y=lambda f: np.log(f.wage.where(f.lfp == 1))
    )
    fit = hj.fit("lfp ~ " + " + ".join(SELECTION), "y ~ " + " + ".join(SELECTION[:3]), mroz)
    first, seconds, _ = timed(lambda: fit.bootstrap(1000))
    names = ["lfp", "y", *SELECTION]
    load = "\n".join(f"series {name} = B[,{j}]" for j, name in enumerate(names, 1))
    script = f"""
        nulldata 753 --preserve
        matrix E = zeros(1000, 4)
        set stopwatch
        loop i = 1..1000
            matrix B = resample(M)
            {load}
            catch heckit y const {" ".join(SELECTION[:3])} ; lfp const {" ".join(SELECTION)} --quiet
            if !$error
                E[i,] = $coeff[1:4]'
            endif
        endloop
        matrix R = {{$stopwatch}}"""
    peer = gretl(script, mroz[names].to_numpy(float)).item()
    print(f"1,000 bootstrap fits of Mroz: {seconds:.3f} s, compile {first - seconds:.1f} s")
    print(f"gretl's loop: {peer:.2f} s, or {peer / seconds:.1f} times as long")


def after_a_large_fit():
    data = hj.simulate(10**6, beta=np.resize([1, -0.5], 10), gamma=np.resize([0.3, -0.3], 11))
    frame = data.frame().assign(g=np.arange(10**6) % 5000)
    formulas = [
        f"{y} ~ " + " + ".join(data.terms[e][1:]) for y, e in (("d", "selection"), ("y", "outcome"))
    ]
    _, plain, fit = timed(lambda: hj.fit(*formulas, frame))
    _, clustered, _ = timed(lambda: hj.fit(*formulas, frame, cluster="g"))
    _, effects, _ = timed(lambda: fit.marginal_effects("conditional_selected"))
    print(f"N = 1,000,000: fit {plain:.2f} s, clustering {clustered - plain:.2f} s more")
    print(f"marginal effects of all 10 variables: {effects:.2f} s")


if __name__ == "__main__":
    pin(1)
    bootstrap()
    after_a_large_fit()
