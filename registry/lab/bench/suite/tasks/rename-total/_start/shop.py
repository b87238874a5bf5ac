from cart import total, total_weight
from invoice import lines

print("total", total([10, 20]), "weight", total_weight([300, 50]))
print(lines([10, 20]))
print("largest total", max(map(total, [[1], [7, 8]])))
