# Python calls it by name.
-keep class org.cgttrl.Call { public *; }
