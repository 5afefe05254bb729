"""A problem in which every kind of number rests on a parameter."""

TANGLED = """
states = ["A[k]", "B[k]"]
T = "2 * span"
discount = "rho / 2"
index = { k = ["old", "young", "mid"], l = "k" }
controls = { "u[k]" = [0, "most[k]"] }
rates = { "A[k] -> B[k]" = "Sum(near[k, l] * m[B[l]], l) + (t > delay)", "B[k] -> A[k]" = "u[k]" }
f = { "B[k]" = "wage * w[k] + u[k]**2" }
g = { "B[k]" = "t * fee" }
initial = { "A[k]" = "(1 - ill) / 3", "B[k]" = "ill / 3" }

[parameters]
span = 1
rho = 0.2
reach = 2
ill = 0.3
delay = 0.5
fee = 0.4
top = 2
"most[k]" = "top / (1 + k)"
"near[k, l]" = "exp(-(Abs(k - l) / reach)**0.5)"
"w[k]" = [1, "2 * fee", 3]
wage = { t = [0, "delay + 0.5"], values = [1, "top"], interp = "step" }
"""
